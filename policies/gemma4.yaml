family: gemma4
source: "Gemma 4 model card and chat template (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95, top_k: 64}
tool_calls: gemma4
reasoning: {format: gemma4, when: on_request, prefilled: after_tool}
mend_tables: true
variants:
  thinking: {reasoning: {default: true}}
template: {bos: true}
