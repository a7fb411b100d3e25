"""OpenAI's form of an error."""

import re

from ollama_native.wire.replies import Json

_TYPES = {404: "not_found_error", **dict.fromkeys((400, 401, 413), "invalid_request_error")}
_FIELDS = (
    "audio best_of dimensions echo encoding_format frequency_penalty function_call functions input instructions"
    " logit_bias logprobs max_completion_tokens max_output_tokens max_tokens messages modalities model n"
    " parallel_tool_calls presence_penalty prompt reasoning reasoning_effort response_format seed stop stream"
    " stream_options suffix temperature text tool_choice tools top_logprobs top_p web_search_options"
)
# An error crosses from a worker as its message alone, and a message opens with the field that it is about.
_PARAM = re.compile(
    rf'(?:invalid |option ")?((?:{"|".join(_FIELDS.split())})(?:\[\d+\]|\.\w+)*)"?(?::| must | is not supported)'
)
_NO_MODEL = re.compile("model ['\"].*['\"] not found")


def error_body(message: str, status: int) -> Json:
    named = _PARAM.match(message) if status == 400 else None
    param, code = named and named[1], None
    if status == 404 and _NO_MODEL.match(message):
        param, code = "model", "model_not_found"
    elif status == 400 and "exceeds the context length" in message:
        code = "context_length_exceeded"
    elif status == 401:
        code = "invalid_api_key"
    return {"error": {"message": message, "type": _TYPES.get(status, "api_error"), "param": param, "code": code}}
