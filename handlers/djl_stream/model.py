"""A handler for DJL's Python engine. It streams the words of {"text": "..."} in capitals, a line each."""

from djl_python import Input, Output


def handle(inputs: Input) -> Output | None:
    if inputs.is_empty():  # This first call is the place to load weights.
        return None
    request = inputs.get_as_json()
    if not isinstance(request, dict) or not isinstance(text := request.get("text"), str):
        return Output().error('expected {"text": "..."}', code=400)
    words = (word.upper() for word in text.split())
    return Output().add_property("content-type", "application/jsonlines").add_stream_content(words)
