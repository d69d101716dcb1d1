family: deepseek-v3 * 0324
source: "A 2025 survey of model cards (second-hand, grade B)"
defaults: {temperature: 0.3}
tool_calls: deepseek
reasoning: {when: never}
template: {tool_arguments: text, bos: true}
