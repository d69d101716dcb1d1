family: lfm2.5 * thinking
source: "vllm-project/recipes, LFM2.5-1.2B-Thinking (second-hand, grade B)"
defaults: {temperature: 0.05, top_k: 50, repetition_penalty: 1.05}
tool_calls: lfm2
reasoning: {format: think, when: always}
template: {bos: true}
