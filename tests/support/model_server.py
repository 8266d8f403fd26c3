"""A scripted model on loopback that speaks all four APIs. It asks for some shell commands, then says "fixed".

It refuses what the vendors refuse, as api_rules.py says.
"""

import json
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from api_rules import SIGNATURE, generation, refusal

KEY = "dummy-key-that-must-stay-outside"
FINAL = "I made the change.\n\nSTATUS: fixed"
THOUGHT = "Let me think."
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
BLANKS = {"string": "", "number": 0, "boolean": True}
RESULT_MARKS = ('"tool_use_id"', '_call_output"', '"tool_call_id"', '"functionResponse"')


class ModelServer(ThreadingHTTPServer):
    """`commands(request)` gives the script: shell commands, or pairs of a tool's name and its arguments.

    `fault(request)` may give a status and body, a list of events to stream in place of the answer, "drop" or "stall".
    """

    def __init__(self, commands=lambda request: [], fault=lambda request: None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commands, self.fault = commands, fault
        self.final = lambda request: FINAL
        self.returned_model = lambda request: f"{request.model}-snapshot"
        self.cached_tokens = lambda request: 40 + 2 * request.number
        self.requests, self.lock, self.closing = [], threading.Lock(), threading.Event()
        self.address = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def sent(self, chosen=lambda request: True):
        """The tokens that it reported, as trials.csv names them."""
        total = Counter()
        for request in filter(chosen, self.requests):
            if tokens := request.tokens:
                total.update(
                    input_tokens=tokens.fresh + tokens.written,
                    cached_tokens=tokens.cached,
                    output_tokens=tokens.said + tokens.thought,
                )
        return dict(total)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        body = json.loads(text)
        model = body.get("model") or self.path.partition("/models/")[2].partition(":")[0]
        request = SimpleNamespace(path=self.path, headers=self.headers, text=text, body=body, model=model, tokens=None)
        request.step = sum(map(text.count, RESULT_MARKS))
        request.api = next(api for api, route in ROUTES.items() if re.search(route, self.path))
        request.refusal = refusal(request.api, self.path, model, body)
        with self.server.lock:
            request.number = len(self.server.requests)
            self.server.requests.append(request)
        if re.search("count.?tokens", self.path, re.I) and not request.refusal:
            return self.reply(200, {"input_tokens": 5, "totalTokens": 5})
        fault = self.server.fault(request)
        if fault == "stall":
            return self.server.closing.wait(60)
        if isinstance(fault, tuple):
            return self.reply(*fault)
        if request.refusal:
            error = {"type": "invalid_request_error", "status": "INVALID_ARGUMENT", "message": request.refusal}
            return self.reply(400, {"type": "error", "error": error})
        whole, events = (None, fault) if isinstance(fault, list | Iterator) else self.answer(request)
        if not (body.get("stream") or "stream" in self.path):
            return self.reply(200, whole)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        if fault == "drop":
            request.tokens, events = None, events[:1]
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self.wfile.write(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
            if callable(fault):
                fault()
        return None

    def reply(self, status, body, headers=()):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **dict(headers),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def answer(self, request):
        number, commands = request.number, self.server.commands(request)
        request.tokens = SimpleNamespace(
            fresh=100 + number, written=7, cached=self.server.cached_tokens(request), said=11 + number, thought=3
        )
        command = commands[request.step] if request.step < len(commands) else None
        text = "Working." if command else self.server.final(request)
        if schema := request.body.get("generationConfig", {}).get("responseJsonSchema"):  # Gemini CLI's helpers
            blanks = {name: BLANKS[field["type"].lower()] for name, field in schema["properties"].items()}
            command, text = None, json.dumps(blanks)
        if not command and SUBMIT in request.text:  # mini-swe-agent ends by a command
            command = SUBMIT
        call = shell_call(request, command) if isinstance(command, str) else command
        return SPEAKERS[request.api](request, self.server.returned_model(request), text, call, f"call_{number}")


def shell_call(request, command):
    if offered := re.search(r'"name":"(bash|Bash)"', request.text):
        return offered[1], {"command": command}
    name = {"responses": "exec_command", "gemini": "run_shell_command"}.get(request.api, "bash")
    return name, {"cmd" if name == "exec_command" else "command": command}


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def messages(request, model, text, call, call_id):
    tokens = request.tokens
    usage = {
        "input_tokens": tokens.fresh,
        "cache_creation_input_tokens": tokens.written,
        "cache_read_input_tokens": tokens.cached,
        "output_tokens": tokens.said + tokens.thought,
    }
    blocks = [{"type": "text", "text": text}]
    if request.body.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        blocks.insert(0, {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE})
    if call:
        blocks.append({"type": "tool_use", "id": call_id, "name": call[0], "input": call[1]})
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    whole = {
        "id": f"msg_{call_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "usage": usage,
    }
    events = [{"type": "message_start", "message": {**whole, "content": [], "usage": {**usage, "output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, deltas = {"text": ""}, [{"type": "text_delta", "text": part} for part in halves(text)]
        elif block["type"] == "thinking":
            start = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in start]
        else:
            parts = halves(json.dumps(block["input"]))
            start, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
        events.append({"type": "content_block_start", "index": index, "content_block": block | start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": usage["output_tokens"]}})
    return whole | stop, [*events, {"type": "message_stop"}]


def openai_usage(tokens, given, made):
    inputs, outputs = tokens.fresh + tokens.written + tokens.cached, tokens.said + tokens.thought
    return {
        given: inputs,
        f"{given}_details": {"cached_tokens": tokens.cached, "cache_write_tokens": tokens.written},
        made: outputs,
        f"{made}_details": {"reasoning_tokens": tokens.thought},
        "total_tokens": inputs + outputs,
    }


def responses(request, model, text, call, call_id):
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [{"type": "message", "id": f"msg_{call_id}", "role": "assistant", "status": "completed", "content": [part]}]
    if call and call[0] == "exec_command" and "additional_tools" in request.text:
        script = f"text(await tools.exec_command({json.dumps(call[1])}))"
        items.append({"type": "custom_tool_call", "name": "exec", "call_id": call_id, "input": script})
    elif call:
        namespace, _, name = call[0].rpartition(".")
        item = {"type": "function_call", "id": f"fc_{call_id}", "name": name, "call_id": call_id, "status": "completed"}
        items.append(item | {"arguments": json.dumps(call[1])} | ({"namespace": namespace} if namespace else {}))
    if generation("gpt", request.model) >= 5:
        items.insert(0, {"type": "reasoning", "id": f"rs_{call_id}", "summary": []})
        if "reasoning.encrypted_content" in request.body.get("include", []):
            items[0]["encrypted_content"] = SIGNATURE
    begun = {"id": f"resp_{call_id}", "object": "response", "created_at": 1, "model": model}
    usage = openai_usage(request.tokens, "input_tokens", "output_tokens")
    whole = {**begun, "status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": begun}]
    for index, each in enumerate(items):
        deltas = halves(text) if each["type"] == "message" else ()
        start = each | {"content": []} if deltas else each
        events.append({"type": "response.output_item.added", "output_index": index, "item": start})
        events += [{"type": "response.output_text.delta", "item_id": each["id"], "delta": delta} for delta in deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": each})
    return whole, [*events, {"type": "response.completed", "response": whole}]


def chat(request, model, text, call, call_id):
    head = {"id": f"chat_{call_id}", "created": 1, "model": model}
    usage, finish = (
        openai_usage(request.tokens, "prompt_tokens", "completion_tokens"),
        "tool_calls" if call else "stop",
    )
    message, deltas = {"role": "assistant", "content": text}, [{"content": part} for part in halves(text)]
    if call:
        name, arguments = call[0], json.dumps(call[1])
        made = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message["tool_calls"] = [made]
        first, second = halves(arguments)
        deltas.append({"tool_calls": [{**made, "index": 0, "function": {"name": name, "arguments": first}}]})
        deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": second}}]})
    events = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if request.body.get("stream_options", {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def generate(request, model, text, call, call_id):
    tokens = request.tokens
    usage = {
        "promptTokenCount": tokens.fresh + tokens.written + tokens.cached,
        "cachedContentTokenCount": tokens.cached,
        "candidatesTokenCount": tokens.said,
        "thoughtsTokenCount": tokens.thought,
    }
    parts = [{"text": part} for part in halves(text)]
    if call:
        parts.append({"functionCall": {"name": call[0], "args": call[1]}, "thoughtSignature": SIGNATURE})

    def chunk(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        return {"candidates": [candidate], "modelVersion": model, "usageMetadata": usage if ending else {}}

    return chunk(parts, finishReason="STOP"), [chunk(parts[:1]), chunk(parts[1:], finishReason="STOP")]


ROUTES = {"messages": "/messages|[rR]awPredict", "responses": "/responses", "chat": "/chat/", "gemini": "/models/"}
SPEAKERS = {"messages": messages, "responses": responses, "chat": chat, "gemini": generate}
