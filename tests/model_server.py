"""A scripted model on loopback that speaks all four APIs. It asks for some shell commands, then says "fixed"."""

import json
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

KEY = "dummy-key-that-must-stay-outside"
FINAL = "I made the change.\n\nSTATUS: fixed"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
RESULT_MARKS = ('"tool_use_id"', '_call_output"', '"tool_call_id"', '"functionResponse"')


class ModelServer(ThreadingHTTPServer):
    """`commands(request)` gives the script. `fault(request)` may give a status and body, "drop" or "stall"."""

    def __init__(self, commands=lambda request: [], fault=lambda request: None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commands, self.fault = commands, fault
        self.returned_model = lambda request: f"{request.model}-snapshot"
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
        with self.server.lock:
            request.number = len(self.server.requests)
            self.server.requests.append(request)
        if "count" in self.path.lower():
            return self.reply(200, {"input_tokens": 5, "totalTokens": 5})
        fault = self.server.fault(request)
        if fault == "stall":
            return self.server.closing.wait(60)
        if isinstance(fault, tuple):
            return self.reply(*fault)
        whole, events = self.answer(request)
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
            fresh=100 + number, written=7, cached=40 + 2 * number, said=11 + number, thought=3
        )
        command = commands[request.step] if request.step < len(commands) else None
        text = "Working." if command else FINAL
        if not command and SUBMIT in request.text:  # mini-swe-agent ends by a command
            command = SUBMIT
        speak = next(speak for mark, speak in SPEAKERS.items() if mark in self.path)
        return speak(request, self.server.returned_model(request), text, command, f"call_{number}")


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def messages(request, model, text, command, call_id):
    tokens = request.tokens
    usage = {
        "input_tokens": tokens.fresh,
        "cache_creation_input_tokens": tokens.written,
        "cache_read_input_tokens": tokens.cached,
        "output_tokens": tokens.said + tokens.thought,
    }
    blocks = [{"type": "text", "text": text}]
    if command:
        name = "Bash" if '"name":"Bash"' in request.text else "bash"
        blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": {"command": command}})
    stop = {"stop_reason": "tool_use" if command else "end_turn", "stop_sequence": None}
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


def responses(request, model, text, command, call_id):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    if command and "additional_tools" in request.text:
        script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
        item = {"type": "custom_tool_call", "name": "exec", "call_id": call_id, "input": script}
    elif command:
        item = {
            "type": "function_call",
            "name": "exec_command",
            "call_id": call_id,
            "arguments": json.dumps({"cmd": command}),
        }
    begun = {"id": f"resp_{call_id}", "object": "response", "model": model}
    whole = {**begun, "output": [item], "usage": openai_usage(request.tokens, "input_tokens", "output_tokens")}
    return whole, [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": whole},
    ]


def chat(request, model, text, command, call_id):
    head = {"id": f"chat_{call_id}", "created": 1, "model": model}
    usage, finish = (
        openai_usage(request.tokens, "prompt_tokens", "completion_tokens"),
        "tool_calls" if command else "stop",
    )
    message, deltas = {"role": "assistant", "content": text}, [{"content": part} for part in halves(text)]
    if command:
        arguments = json.dumps({"command": command})
        call = {"id": call_id, "type": "function", "function": {"name": "bash", "arguments": arguments}}
        message["tool_calls"] = [call]
        first, second = halves(arguments)
        deltas.append({"tool_calls": [{**call, "index": 0, "function": {"name": "bash", "arguments": first}}]})
        deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": second}}]})
    events = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if request.body.get("stream_options", {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def generate(request, model, text, command, call_id):
    tokens = request.tokens
    usage = {
        "promptTokenCount": tokens.fresh + tokens.written + tokens.cached,
        "cachedContentTokenCount": tokens.cached,
        "candidatesTokenCount": tokens.said,
        "thoughtsTokenCount": tokens.thought,
    }
    parts = [{"text": part} for part in halves(text)]
    if command:
        parts.append({"functionCall": {"name": "run_shell_command", "args": {"command": command}}})

    def chunk(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        return {"candidates": [candidate], "modelVersion": model, "usageMetadata": usage if ending else {}}

    return chunk(parts, finishReason="STOP"), [chunk(parts[:1]), chunk(parts[1:], finishReason="STOP")]


SPEAKERS = {"/messages": messages, "/responses": responses, "/chat/completions": chat, "/models/": generate}
