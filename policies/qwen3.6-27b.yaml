family: qwen3.6 * 27b
extends: qwen3.6
source: "Qwen3.6-27B model card (publisher's text, grade A)"
thinking:
  defaults: {presence_penalty: 0}
