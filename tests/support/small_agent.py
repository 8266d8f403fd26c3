"""A small agent of our own that talks to the scripted model, and what its tests share."""

AGENT = """
import json, os, subprocess, urllib.request
text = open(os.environ["TWOARM_PROMPT_FILE"]).read()
if os.path.exists("AGENTS.md") and "IGNORE-THE-LAYER" not in text:
    text += open("AGENTS.md").read()
messages = [{"role": "user", "content": text}]
while True:
    body = json.dumps({"model": os.environ["TWOARM_MODEL"], "messages": messages}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["TWOARM_MODEL_URL"] + "/v1/chat/completions", body))
    messages.append(reply["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or exit(print(messages[-1]["content"])):
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
"""
FIX = "sed -i s/1/2/ src/calc/*er.py greeting.txt"
PRICES = {"m": {"input": 1000, "cached": 0, "output": 0, "cache_write": 1000}}  # so a call costs a little over 0.1


def has_layer(request):
    return "MARKER-OF-THE-LAYER" in request.text
