"""Each provider's error shapes, and the exception for each."""

import json

import pytest

from reachlab.core.errors import ModelError, ProviderError, RequestError
from reachlab.models.errors import (
    InvalidGenerationError,
    NonRetryableError,
    RateLimitedError,
    RequestRejectedError,
    classify_http_error,
)
from tests.support.fake_openai_server import FakeOpenAIServer, RawResponse, build_tool_call


def build_error(message, **fields):
    return {"error": {"message": message, **fields}}


def build_anthropic_error(error_type, message, **fields):
    return {"type": "error", **build_error(message, type=error_type, **fields)}


def build_gemini_error(quota_id, limit=15, delay="7s"):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]
    message = f"You exceeded your current quota. Quota exceeded for metric: input_token_count, limit: {limit}"
    return [build_error(message, code=429, status="RESOURCE_EXHAUSTED", details=details)]


def classify_body(status, body, headers=None, **options):
    return classify_http_error(status, json.dumps(body), headers or {}, **options)


GEMINI_RATE_LIMIT = build_gemini_error("GenerateContentInputTokensPerModelPerMinute")


@pytest.mark.parametrize(
    ("status", "body", "headers", "expected_delay"),
    [
        (429, build_error("Too many tokens, please wait before trying again."), {}, None),
        (429, build_error("Rate limit reached on tokens per min. Please try again in 1.5s."), {}, 1.5),
        (429, build_error("Please try again in 120ms.", code="rate_limit_exceeded"), {}, 0.12),
        (429, build_error("Limit on tokens per day (TPD). Please try again in 1m30.5s."), {}, 90.5),
        (429, build_error("Token rate limit exceeded. Please retry after 6 seconds."), {}, 6),
        (429, build_error("Please try again in 9s."), {"retry-after": "2"}, 2),
        (429, build_error("The API key was flagged for its context length usage."), {}, None),
        (429, GEMINI_RATE_LIMIT, {}, 7),
        (429, build_error("Upstream error", metadata={"raw": json.dumps(GEMINI_RATE_LIMIT)}), {}, 7),
        (429, build_error("Upstream error", metadata={"retry_after_seconds": 4}), {}, 4),
        (
            402,
            build_error("Insufficient credits for the in-flight requests.", code=402),
            {"retry-after": "3"},
            3,
        ),
        (529, build_anthropic_error("overloaded_error", "Overloaded"), {}, None),
        (200, build_anthropic_error("overloaded_error", "Overloaded"), {}, None),
        (200, build_anthropic_error("rate_limit_error", "Too many tokens."), {}, None),
        (200, {"code": "rate_limit_exceeded", "message": "Please try again in 2s."}, {}, 2),
        (503, build_error("The model is overloaded.", status="UNAVAILABLE"), {}, None),
        (503, build_error("Loading model", type="unavailable_error"), {}, None),
        (503, build_error("server busy, please try again.  maximum pending requests exceeded"), {}, None),
        (503, build_error("Unavailable. Retry in 2 minutes."), {}, 120),
        (500, build_error("Context size has been exceeded.", type="server_error"), {}, None),
    ],
)
def test_rate_limit_has_the_requested_delay(status, body, headers, expected_delay):
    error = classify_body(status, body, headers)
    assert type(error) is RateLimitedError
    assert error.retry_after == pytest.approx(expected_delay)


@pytest.mark.parametrize(
    ("status", "body", "expected_message"),
    [
        (429, build_error("You exceeded your current quota.", code="insufficient_quota"), "no quota"),
        (429, build_error("Limit reached.", code="project_spend_limit_exceeded"), "no quota"),
        (400, build_anthropic_error("invalid_request_error", "Your credit balance is too low."), "no quota"),
        (400, build_error("You have reached your specified API usage limits."), "no quota"),
        (
            429,
            build_anthropic_error(
                "rate_limit_error", "Paused.", details={"error_code": "enforced_spend_limit_reached"}
            ),
            "no quota",
        ),
        (402, build_error("This request requires more credits.", code=402), "no quota"),
        (403, build_error("Budget limit exceeded", code=403), "no quota"),
        (429, build_error("Rate limit exceeded: free-models-per-day"), "today"),
        (429, build_gemini_error("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), "today"),
        (429, build_gemini_error("GenerateRequestsPerMinutePerProjectPerModel", limit=0), "today"),
        (404, [build_error("models/gemini-x is not found for API version v1beta")], "no such model"),
        (404, build_error("No endpoints found for vendor/x."), "no such model"),
        (404, build_error('model "x" not found, try pulling it first'), "no such model"),
        (404, {"object": "error", "message": "The model `x` does not exist.", "code": 404}, "no such model"),
        (404, build_error("No endpoints found that support tool use."), "function calling"),
        (500, build_error("tools param requires --jinja flag"), "function calling"),
        (500, build_error("model requires more system memory (9 GiB) than is available"), "cannot load"),
        (200, build_anthropic_error("authentication_error", "Expired."), "OPENAI_API_KEY"),
    ],
)
def test_configuration_error_names_its_cause(status, body, expected_message):
    error = classify_body(status, body)
    assert type(error) is ModelError
    assert expected_message in str(error)


@pytest.mark.parametrize(
    ("status", "body", "expected_message"),
    [
        (401, build_anthropic_error("authentication_error", "invalid x-api-key"), "ANTHROPIC_API_KEY"),
        (404, build_anthropic_error("not_found_error", "model: claude-x"), "after 'anthropic:'"),
        (404, build_anthropic_error("not_found_error", "Not found"), "does not end in /v1"),
    ],
)
def test_hints_follow_the_provider(status, body, expected_message):
    assert expected_message in str(classify_body(status, body, provider="anthropic"))


@pytest.mark.parametrize(
    ("status", "body", "expected_type"),
    [
        (429, build_error("Request too large for m on tokens per min: Limit 9, Requested 31."), RequestError),
        (400, build_anthropic_error("invalid_request_error", "prompt is too long: 9 > 8"), RequestError),
        (400, [build_error("The input token count (9) exceeds the maximum.")], RequestError),
        (400, build_error("the request exceeds the available context size"), RequestError),
        (400, {"object": "error", "message": "This model's maximum context length is 8."}, RequestError),
        (200, {"code": "context_length_exceeded", "message": "Too long."}, RequestError),
        (400, build_error("Function tools are not supported. Use /v1/responses."), RequestRejectedError),
        (404, build_error("This model is only supported in v1/responses."), RequestRejectedError),
        (400, build_error("invalid character 'x' after object key"), RequestRejectedError),
        (400, build_error("Invalid schema: 'Retry in 5s' is not of type 'object'."), RequestRejectedError),
        (403, build_error("Your input was flagged.", metadata={"reasons": ["violence"]}), NonRetryableError),
        (200, build_anthropic_error("api_error", "Internal server error"), ProviderError),
        (502, build_error("Provider returned error", code=502), ProviderError),
        (500, build_error("invalid character '<' looking for beginning of value"), ProviderError),
        (408, build_error("Timed out."), ProviderError),
    ],
)
def test_error_of_one_request(status, body, expected_type):
    assert type(classify_body(status, body)) is expected_type


@pytest.mark.parametrize(
    ("status", "body", "expected_text"),
    [
        (
            500,
            build_error("Failed to parse input at pos 9: <call>insufficient funds"),
            "<call>insufficient funds",
        ),
        (
            500,
            build_error("The model produced output that does not match the expected peg-native format"),
            "",
        ),
        (500, build_error("error parsing tool call: raw='{\"a\": ]', err=invalid character ']'"), '{"a": ]'),
        (500, build_error("XML syntax error on line 8: element <function> closed by </parameter>"), ""),
        (500, {"error": "invalid character ']' after object key:value pair"}, ""),
        (500, build_error('unexpected tokens remaining in message header: Some("to=f")'), ""),
        (200, build_error("Unexpected token 13 while expecting start token 200006", code=400), ""),
        (
            400,
            build_error("Failed to call a function.", code="tool_use_failed", failed_generation="<f>"),
            "<f>",
        ),
        (200, build_error("Upstream error", code=502, metadata={"raw": "MALFORMED_FUNCTION_CALL"}), ""),
    ],
)
def test_unparsable_model_output_is_an_invalid_generation(status, body, expected_text):
    error = classify_body(status, body)
    assert type(error) is InvalidGenerationError
    assert error.generated_text == expected_text


@pytest.mark.parametrize(
    ("status", "body", "headers", "expected_outcome", "expected_request_count"),
    [
        (429, build_gemini_error("TokensPerMinute", delay="0.01s"), {}, "correct", 2),
        (402, build_error("In-flight budget exhausted."), {"Retry-After": "0"}, "correct", 2),
        (500, build_error("Failed to parse input at pos 0: <tool_call>{"), {}, "malformed", 1),
    ],
)
def test_trial_outcome_after_an_error(lab, status, body, headers, expected_outcome, expected_request_count):
    lab.load([{"name": "a", "description": "Tool A."}])
    with FakeOpenAIServer(
        RawResponse(json.dumps(body), status, headers=headers), build_tool_call("a")
    ) as server:
        comparison = lab.compare([{"query": "Use A.", "expected": "a"}], model=server.create_model())
    assert comparison.trials["outcome"].tolist() == [expected_outcome]
    assert server.request_count == expected_request_count
