family: deepseek-r1 * 0528
source: "DeepSeek-R1-0528 model card (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95}
tool_calls: deepseek
reasoning: {format: think, when: always}
template: {tool_arguments: text, bos: true}
