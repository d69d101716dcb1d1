family: qwen3-next * instruct
source: "Qwen3-Next-80B-A3B-Instruct model card (publisher's text, grade A)"
defaults: {temperature: 0.7, top_p: 0.8, top_k: 20, min_p: 0}
tool_calls: hermes
reasoning: {when: never}
template: {bos: false}
