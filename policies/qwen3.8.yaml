# Sizes are named because community models called Qwen3.8 ask for other values.
family: [qwen3.8 * 27b, qwen3.8 * flash]
match: qwen3.8
extends: qwen3.5
source: "Qwen3.8-27B and Flash-Next model cards (publisher's text, grade A)"
thinking:
  defaults: {presence_penalty: 0}
reasoning:
  efforts: [low, medium, xhigh]
variants: {coding: null}  # Its cards have no such preset.
