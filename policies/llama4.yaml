family: llama4
source: "meta-llama/llama-models, llama4/generation.py (publisher's example, grade A)"
defaults: {temperature: 0.6, top_p: 0.9}
tool_calls: llama4
reasoning: {when: never}
template: {bos: true}
