family: muse-glimmer
source: "vllm-project/recipes, Muse-Glimmer-30B (second-hand, grade B)"
defaults: {temperature: 1.0, top_p: 0.95, top_k: 64}
warn_on_greedy: true
tool_calls: muse
reasoning: {format: muse, when: always}
template: {tool_arguments: object, full_tools: true, bos: true}
