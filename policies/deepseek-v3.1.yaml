family: deepseek-v3.1
source: "Unsloth's table, its row for all of DeepSeek-V3 (second-hand, grade B)"
defaults: {temperature: 0.6, top_p: 0.95}
tool_calls: deepseek
reasoning: {format: think, when: on_request, prefilled: true, switch: thinking}
template: {tool_arguments: text, bos: true}
