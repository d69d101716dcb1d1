family: qwen3.6
extends: qwen3.5
source: "Qwen3.6-35B-A3B model card, which repeats Qwen3.5's values (publisher's text, grade A)"
