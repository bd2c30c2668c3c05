// Run the agent on the Vercel AI SDK, and print its spans as OTLP JSON. Arguments: the model's URL, and the integration class.
import { createOpenAI } from "@ai-sdk/openai";
import * as integrations from "@ai-sdk/otel";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import { InMemorySpanExporter, SimpleSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";
import { generateText, registerTelemetry, stepCountIs, tool } from "ai";
import { setTimeout } from "node:timers/promises";
import { z } from "zod";

const [baseURL, integrationName] = process.argv.slice(2);
const exporter = new InMemorySpanExporter();
const provider = new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] });
registerTelemetry(new integrations[integrationName]({ tracer: provider.getTracer("ai") }));

await generateText({
  model: createOpenAI({ baseURL, apiKey: "none" }).chat("scripted"),
  system: "You are a help desk.",
  prompt: "Where is parcel 7, and is it raining in Oslo?",
  stopWhen: stepCountIs(3),
  tools: {
    track_parcel: tool({
      description: "Find a parcel.",
      inputSchema: z.object({ number: z.number() }),
      execute: () => setTimeout(55, "In Bergen"),
    }),
    get_weather: tool({
      description: "Get the weather.",
      inputSchema: z.object({ city: z.string() }),
      execute: () => Promise.reject(new Error("Station offline")),
    }),
  },
});
await provider.forceFlush();
console.log(new TextDecoder().decode(JsonTraceSerializer.serializeRequest(exporter.getFinishedSpans())));
