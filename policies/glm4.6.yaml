family: glm4.6
unless: glm4.6v
source: "GLM-4.6 model card, general evaluation settings (publisher's example, grade A)"
defaults: {temperature: 1.0}
tool_calls: glm
reasoning: {format: think, when: by_default}
variants:
  no-thinking: {reasoning: {default: false}}
  coding: {defaults: {top_p: 0.95, top_k: 40}}
template: {bos: false}
