family: qwen3-coder
source: "Qwen3-Coder-480B-A35B-Instruct model card (publisher's text, grade A)"
defaults: {temperature: 0.7, top_p: 0.8, top_k: 20, repetition_penalty: 1.05}
tool_calls: xml
reasoning: {when: never}
template: {tool_arguments: object, full_tools: true, bos: false}
