family: qwen2.5-coder
extends: qwen2.5
tool_calls: qwen2.5-coder
