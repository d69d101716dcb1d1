family: deepseek-v3.2
unless: speciale
source: "DeepSeek-V3.2 model card (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95}
tool_calls: dsml
reasoning: {format: think, when: on_request, prefilled: true, switch: thinking}
template: {tool_arguments: text, bos: true}
