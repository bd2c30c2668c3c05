"""Load an OpenInference trace into an in-memory Phoenix database, and write Phoenix's exports of it."""

import asyncio
import base64
import os
import re
from pathlib import Path

_DIRECTORY = Path(__file__).resolve().parent.parent


async def export_trace():
    from google.protobuf.json_format import Parse
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
    from phoenix.db import models
    from phoenix.db.engines import aio_sqlite_engine
    from phoenix.db.insertion.span import insert_span
    from phoenix.trace.dsl import SpanQuery
    from phoenix.trace.otel import decode_otlp_span
    from phoenix.trace.span_json_encoder import span_to_json
    from sqlalchemy import make_url
    from sqlalchemy.ext.asyncio import AsyncSession

    # OTLP JSON has hexadecimal ids, and protobuf's parser expects Base64.
    text = re.sub(
        r'(?<=Id":")[0-9a-f]+',
        lambda match: base64.b64encode(bytes.fromhex(match[0])).decode(),
        (_DIRECTORY / "openinference_agents.json").read_text(),
    )
    (resource,) = Parse(text, TracesData()).resource_spans
    spans = [decode_otlp_span(span) for scope in resource.scope_spans for span in scope.spans]
    (_DIRECTORY / "phoenix_spans.jsonl").write_text("".join(f"{span_to_json(span)}\n" for span in spans))
    engine = aio_sqlite_engine(make_url("sqlite+aiosqlite:///:memory:"), migrate=False)
    async with engine.begin() as connection:
        await connection.run_sync(models.Base.metadata.create_all)
    async with AsyncSession(engine) as session:
        for span in spans:
            await insert_span(session, span, "desk")
        frame = await session.run_sync(SpanQuery(), project_name="desk")
    await engine.dispose()
    frame.to_json(_DIRECTORY / "phoenix_frame.jsonl", orient="records", lines=True, date_format="epoch")
    frame.to_csv(_DIRECTORY / "phoenix_frame.csv")


if __name__ == "__main__":
    os.environ.update(PHOENIX_TELEMETRY_ENABLED="false", PHOENIX_ALLOW_EXTERNAL_RESOURCES="false")
    asyncio.run(export_trace())
