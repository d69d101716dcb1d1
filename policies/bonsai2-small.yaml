# These are built on Qwen3.5, and are taken to keep its chat template.
# The publisher counts the presence penalty over the last 64 tokens, which a policy cannot set.
family: [bonsai-2 * 2b, bonsai-2 * 4b, bonsai-2 * 9b]
extends: qwen3.5
source: "PrismML-Eng/Bonsai-demo SMALL-MODELS.md (publisher's text, grade A)"
thinking:
  defaults: {presence_penalty: 1.0}
variants: {coding: null}  # The publisher has no such preset.
