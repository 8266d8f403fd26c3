"""What the vendors' APIs refuse.

The fields are from the types in their Python SDKs, and the rules from their docs and error messages.
A made-up model, such as `m`, is held to the API's schema and to no family's rules.
"""

import re
from itertools import pairwise

SIGNATURE = "c2lnbmVk"  # of whatever the model thought
# The fields of each object, with ! after those that it must have.
FIELDS = {
    "messages/count_tokens": "model! messages! billing_policy cache_control compaction context_management mcp_servers "
    "output_config resumption speed system thinking tool_choice tools",
    "messages": "model! messages! max_tokens! billing_policy cache_control compaction container context_management "
    "diagnostics fallback_credit_token fallbacks inference_geo mcp_servers metadata output_config resumption "
    "server_timeout_minutes service_tier speed stop_sequences stream system temperature thinking thread tool_choice "
    "tools top_k top_p",
    "messages.vertex": "anthropic_version!",
    "messages.user": "role! content!",
    "messages.assistant": "role! content!",
    "messages.system": "role! content clear_at output_config",
    "messages.text": "type! text! cache_control citations",
    "messages.thinking": "type! thinking! signature!",
    "messages.tool_use": "type! id! name! input! cache_control caller toolset_name",
    "messages.tool_result": "type! tool_use_id! cache_control content is_error status toolset_name",
    "messages.custom": "name! input_schema! allowed_callers cache_control defer_loading description "
    "eager_input_streaming input_examples strict type",
    "messages.adaptive": "type! block_binding display",
    "messages.enabled": "type! budget_tokens! block_binding display",
    "messages.disabled": "type!",
    "messages.output_config": "effort format task_budget",
    # Codex's source sends `client_metadata` to OpenAI, though the SDK has no such field.
    "responses": "model! access_programs background background_options client_metadata context_management conversation "
    "image include input instructions max_output_tokens max_tool_calls metadata moderation parallel_tool_calls "
    "previous_response_id prompt prompt_cache_key prompt_cache_options prompt_cache_retention reasoning "
    "safety_identifier service_tier storage_routing store stream stream_options temperature text tool_choice tools "
    "top_logprobs top_p truncation user",
    "responses.message": "role! content! id phase status type",
    "responses.reasoning": "type! summary! content encrypted_content id status",
    "responses.function_call": "type! call_id! name! arguments! caller id namespace status",
    "responses.function_call_output": "type! output! call_id caller id name namespace status",
    "responses.custom_tool_call": "type! call_id! name! input! caller id namespace status",
    "responses.custom_tool_call_output": "type! call_id! output! caller id",
    "responses.function": "type! name! allowed_callers defer_loading description output_schema parameters strict",
    "responses.reasoning_options": "context effort experimental generate_summary mode summary",
    "chat": "model! messages! audio frequency_penalty function_call functions logit_bias logprobs "
    "max_completion_tokens max_tokens metadata modalities moderation n parallel_tool_calls prediction presence_penalty "
    "prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort response_format safety_identifier "
    "seed service_tier stop store stream stream_options temperature tool_choice tools top_logprobs top_p user "
    "verbosity web_search_options",
    "chat.tool": "type! function!",
    "chat.function": "name! description parameters strict",
    "gemini": "contents! cacheControl cachedContent continuationToken generationConfig labels safetySettings "
    "serviceTier store systemInstruction toolConfig tools",
    "gemini.content": "parts! role",
    "gemini.part": "codeExecutionResult executableCode fileData functionCall functionResponse inlineData "
    "mediaResolution partMetadata text thought thoughtSignature toolCall toolResponse videoMetadata",
    "gemini.function": "name! behavior description parameters parametersJsonSchema response responseJsonSchema",
    "gemini.generationConfig": "candidateCount frequencyPenalty logprobs maxOutputTokens mediaResolution "
    "presencePenalty responseJsonSchema responseLogprobs responseMimeType responseModalities responseSchema seed "
    "speechConfig stopSequences temperature thinkingConfig topK topP",
    "gemini.thinkingConfig": "includeThoughts thinkingBudget thinkingLevel",
}


def refusal(api, path, model, body):
    """Why the vendor would answer 400, or None. `api` is a key of RULES."""
    for kind, value in OBJECTS[api](path, body):
        names = FIELDS[kind].split()
        if unknown := value.keys() - {name.rstrip("!") for name in names}:
            return f"{kind}: unknown field {min(unknown)}"
        if missing := [name[:-1] for name in names if name.endswith("!") and value.get(name[:-1]) is None]:
            return f"{kind}: missing field {missing[0]}"
    return next((rule for rule, is_broken in RULES[api](model, body).items() if is_broken), None)


def generation(vendor, model):
    """Such as 4.6 for claude-sonnet-4-6, or 0 for a model that is not the vendor's."""
    found = re.search(rf"{vendor}-(?:[a-z]+-)?(\d)(?:[-.](\d)\b)?", model)
    return float(f"{found[1]}.{found[2] or 0}") if found else 0


def known(api, objects, key="type", default=None):
    """Each object with its kind. One of a kind that no agent here sends is left unchecked."""
    return [(kind, each) for each in objects if (kind := f"{api}.{each.get(key) or default}") in FIELDS]


def listed(value):
    return value if isinstance(value, list) else []


def picked(objects, kind, key):
    return [each.get(key) for each in objects if each.get("type") == kind]


def blocks_of(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def messages_objects(path, body):
    if "rawpredict" in path.lower():  # Vertex takes the model from the path, and the version from the body
        yield "messages.vertex", {key: body[key] for key in ("model", "anthropic_version") if key in body}
        body = {key: value for key, value in body.items() if key != "anthropic_version"} | {"model": path}
    yield "messages/count_tokens" if "count" in path else "messages", body
    yield from known("messages", body["messages"], "role")
    yield from known("messages", [*listed(body.get("system")), *(b for m in body["messages"] for b in blocks_of(m))])
    yield from known("messages", [*body.get("tools", []), body.get("thinking", {"type": "disabled"})], default="custom")
    yield "messages.output_config", body.get("output_config", {})


def messages_rules(model, body):
    claude, thinking = generation("claude", model), body.get("thinking", {})
    mode, effort = thinking.get("type"), body.get("output_config", {}).get("effort")
    efforts = ["low", "medium", "high", "max", "xhigh"]
    if 0 < claude < 4.7:
        efforts = efforts[: 4 if claude == 4.6 else 3 if "opus-4-5" in model else 0]
    turns = [message for message in body["messages"] if message["role"] != "system"]
    blocks = [blocks_of(message) for message in turns]
    flat = [*listed(body.get("system")), *(block for message in body["messages"] for block in blocks_of(message))]
    names = [tool["name"] for tool in body.get("tools", [])]
    return {
        "messages must not be empty": not turns,
        "text content blocks must not be empty": any(not text.strip() for text in picked(flat, "text", "text")),
        "each tool_use needs its tool_result in the next message": any(
            set(picked(before, "tool_use", "id")) != set(picked(after, "tool_result", "tool_use_id"))
            for before, after in pairwise([[], *blocks, []])
        ),
        "tool names must be unique and well formed": has_bad_name(names, r"[\w-]{1,128}"),
        "at most 4 blocks may have cache_control": sum(
            bool(each.get("cache_control")) for each in (body, *flat, *body.get("tools", []))
        )
        > 4,
        "invalid signature in thinking block": set(picked(flat, "thinking", "signature")) - {SIGNATURE},
        "budget_tokens must be at least 1024 and less than max_tokens": mode == "enabled"
        and not 1024 <= thinking["budget_tokens"] < body.get("max_tokens", 10**9),
        "this model does not take this effort": effort and effort not in efforts,
        "this model does not take adaptive thinking": mode == "adaptive" and 0 < claude < 4.6,
        "this model does not take a thinking budget": mode == "enabled" and claude >= 4.7,
        "this model cannot turn thinking off": mode == "disabled" and re.search("fable|(opus|sonnet)-5-[5-9]", model),
        "temperature may only be 1 with thinking, or on this model": body.get("temperature", 1) != 1
        and (mode in ("enabled", "adaptive") or claude >= 4.7),
        "this model does not take a prefill": claude >= 4.6 and turns and turns[-1]["role"] == "assistant",
        "max_tokens is above this model's limit": claude
        and body.get("max_tokens", 0) > (128_000 if claude >= 4.6 else 64_000),
    }


def has_bad_name(names, pattern):
    return len(set(names)) < len(names) or not all(re.fullmatch(pattern, name) for name in names)


def openai_rules(model, body, effort, names, most_tokens):
    gpt = generation("gpt", model)
    efforts = {"none", "minimal", "low", "medium", "high", "xhigh", "max"}
    if gpt:
        applies = {"none": gpt >= 5.1 and "astra" not in model, "minimal": gpt == 5, "xhigh": gpt >= 5.2}
        efforts = {each for each in efforts if gpt >= 5 and (applies | {"max": gpt >= 5.6}).get(each, True)}
    return {
        "this model does not take this effort": effort and effort not in efforts,
        "temperature may only be 1 with reasoning": gpt >= 5 and effort != "none" and body.get("temperature", 1) != 1,
        "tool names must be unique and well formed": has_bad_name(names, r"[\w-]{1,128}"),
        "the output limit is above this model's": gpt and (most_tokens or 0) > (16_384 if "4o" in model else 128_000),
    }


def responses_objects(_, body):
    yield "responses", body
    yield from known("responses", [*listed(body.get("input")), *body.get("tools", [])], default="message")
    yield "responses.reasoning_options", body.get("reasoning") or {}


def responses_rules(model, body):
    items, most_tokens = listed(body.get("input")), body.get("max_output_tokens")
    calls, outputs = (
        sorted(item["call_id"] for item in items if item.get("type", "").endswith(ending))
        for ending in ("_call", "_call_output")
    )
    effort, names = (body.get("reasoning") or {}).get("effort"), picked(body.get("tools", []), "function", "name")
    return openai_rules(model, body, effort, names, most_tokens) | {
        "each call needs its output, and each output its call": calls != outputs,
        "max_output_tokens must be at least 16": most_tokens is not None and most_tokens < 16,
        "items are not kept when store is false": body.get("store") is False
        and (picked(items, "item_reference", "id") or not all(picked(items, "reasoning", "encrypted_content"))),
        "an item's status cannot be null": any(item.get("status", "") is None for item in items),
        "an assistant's text is output_text, and any other is input_text": any(
            picked(listed(item.get("content")), "input_text" if item["role"] == "assistant" else "output_text", "text")
            for item in items
            if "role" in item
        ),
    }


def chat_objects(_, body):
    yield "chat", body
    for tool in body.get("tools", []):
        yield "chat.tool", tool
        yield "chat.function", tool["function"]


def chat_rules(model, body):
    gpt, effort, tools = generation("gpt", model), body.get("reasoning_effort"), body.get("tools", [])
    # Each call, and each result, by the message that it must follow.
    calls, results, last = set(), set(), None
    for number, message in enumerate(body["messages"]):
        if message["role"] == "tool":
            results.add((last, message.get("tool_call_id")))
        else:
            last = number
            calls |= {(number, call["id"]) for call in message.get("tool_calls") or []}
    names = [tool["function"]["name"] for tool in tools]
    return openai_rules(model, body, effort, names, body.get("max_tokens") or body.get("max_completion_tokens")) | {
        "each tool call must be followed by its tool message": calls != results,
        "stream_options needs stream": "stream_options" in body and not body.get("stream"),
        "this model takes max_completion_tokens, not max_tokens": gpt >= 5 and "max_tokens" in body,
        # From 5.6 on, a model reasons unless it is told not to.
        "function tools with reasoning need /v1/responses": tools
        and gpt >= 5.4
        and effort != "none"
        and (effort or gpt >= 5.6),
    }


def declarations(body):
    return [each for tool in body.get("tools", []) for each in tool.get("functionDeclarations", [])]


def gemini_objects(_, body):
    yield "gemini", body
    for content in (*body["contents"], body.get("systemInstruction", {"parts": []})):
        yield "gemini.content", content
        yield from (("gemini.part", part) for part in content["parts"])
    yield from (("gemini.function", each) for each in declarations(body))
    yield "gemini.generationConfig", (config := body.get("generationConfig", {}))
    yield "gemini.thinkingConfig", config.get("thinkingConfig", {})


def gemini_rules(model, body):
    gemini, thinking = generation("gemini", model), body.get("generationConfig", {}).get("thinkingConfig", {})
    level, budget, is_pro = thinking.get("thinkingLevel"), thinking.get("thinkingBudget"), "-pro" in model
    levels = () if 0 < gemini < 3 else ("low", "medium", "high", None if is_pro or gemini >= 3.7 else "minimal")
    turns = [content["parts"] for content in body["contents"]]

    def having(key, parts):
        return [part for part in parts if key in part]

    # Signatures are checked only since the user last spoke.
    spoke = [n for n, each in enumerate(body["contents"]) if each.get("role") != "model" and having("text", turns[n])]
    first_calls = [call for parts in turns[max(spoke, default=0) :] for call in having("functionCall", parts)[:1]]
    return {
        "contents and their parts must not be empty": not turns or not all(turns),
        "a role is user or model": any(each.get("role", "user") not in ("user", "model") for each in body["contents"]),
        "function responses must follow as many calls": any(
            len(having("functionResponse", after)) not in (0, len(having("functionCall", before)))
            for before, after in pairwise([[], *turns])
        ),
        "tool names must be unique and well formed": has_bad_name(
            [each["name"] for each in declarations(body)], r"[A-Za-z_][\w.:-]{0,127}"
        ),
        "a function call is missing its thought signature": gemini >= 3
        and not all(call.get("thoughtSignature") for call in first_calls),
        "only one of a thinking budget and a thinking level may be set": level and budget is not None,
        "this model does not take this thinking level": level and level.lower() not in levels,
        "this model does not take this thinking budget": gemini
        and budget not in (None, -1)
        and not (128 <= budget <= 32_768 if is_pro else 0 <= budget <= 24_576),
    }


OBJECTS = {"messages": messages_objects, "responses": responses_objects, "chat": chat_objects, "gemini": gemini_objects}
RULES = {"messages": messages_rules, "responses": responses_rules, "chat": chat_rules, "gemini": gemini_rules}
