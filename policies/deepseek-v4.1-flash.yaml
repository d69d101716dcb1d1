# The card allows a top_p of 0.95 or 1.0, and its agent benchmarks use 0.95.
# No `medium` effort: vLLM refuses it. Only the 1017 release insists on objects as arguments.
family: deepseek-v4.1 * flash
source: "DeepSeek-V4.1-Flash model card and chat templates (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95}
tool_calls: dsml
reasoning: {format: think, when: by_default, prefilled: true, efforts: [low, high, max]}
template:
  roles: [system, user, assistant, tool]
  tool_arguments: object
  bos: true
variants:
  no-thinking: {reasoning: {default: false}}
