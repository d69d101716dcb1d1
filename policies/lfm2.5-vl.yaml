family: lfm2.5-vl
source: "vllm-project/recipes, LFM2.5-VL (second-hand, grade B)"
defaults: {temperature: 0.1, min_p: 0.15, repetition_penalty: 1.05}
tool_calls: lfm2
reasoning: {when: never}
template: {bos: true}
