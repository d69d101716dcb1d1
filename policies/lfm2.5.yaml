family: [lfm2.5 * 1.2b, lfm2.5 * 350m, lfm2.5 * 230m]
unless: [vl, audio]
source: "vllm-project/recipes, LiquidAI (second-hand, grade B)"
defaults: {temperature: 0.1, top_k: 50, repetition_penalty: 1.05}
tool_calls: lfm2
reasoning: {when: never}
template: {bos: true}
