# A port of its chat template shows Qwen3.8's rules. The values for not thinking are Qwen's too.
family: bonsai-2 * 27b
extends: qwen3.8
source: "PrismML-Eng/Bonsai-demo README (publisher's text, grade A)"
thinking:
  defaults: {min_p: 0.05}
reasoning:
  efforts: [medium, xhigh]  # At `low` it thinks about as long as at `xhigh`.
