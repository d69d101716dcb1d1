# Ollama tags base models `text`.
family: [llama3, llama3.1, llama3.2, llama3.3]
unless: [nemotron, text]
source: "meta-llama/llama-models, llama3/generation.py (publisher's example, grade A)"
defaults: {temperature: 0.6, top_p: 0.9}
tool_calls: llama3
reasoning: {when: never}
template: {single_call: true, bos: true}
