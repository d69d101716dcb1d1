family: [qwen3.5 * 0.8b, qwen3.5 * 2b]
extends: qwen3.5
source: "Qwen3.5-2B model card, text presets (quotations that agree, grade C)"
defaults: {temperature: 1.0, top_p: 1.0, presence_penalty: 2.0}
thinking:
  defaults: {top_p: 0.95, presence_penalty: 1.5}
reasoning: {when: on_request}
variants:
  thinking: {reasoning: {default: true}}
  vision:
    defaults: {temperature: 0.7, top_p: 0.8, presence_penalty: 1.5}
    reasoning: {default: false}
