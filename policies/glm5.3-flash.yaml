# No top_p: the card's benchmarks use 0.95 or 1.0, and it recommends neither.
family: glm5.3 * flash
source: "GLM-5.3-Flash chat template, and its card's evaluation settings (publisher's example, grade A)"
defaults: {temperature: 1.0}
tool_calls: glm
reasoning: {format: think, when: always, prefilled: true, efforts: [low, high, max]}
template: {tool_arguments: object, bos: false}
