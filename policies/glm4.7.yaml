family: glm4.7
source: "GLM-4.7 model card, default evaluation settings (publisher's example, grade A)"
defaults: {temperature: 1.0, top_p: 0.95}
tool_calls: glm
reasoning: {format: think, when: by_default, prefilled: true}
variants:
  no-thinking: {reasoning: {default: false}}
  coding: {defaults: {temperature: 0.7, top_p: 1.0}}
template: {bos: false}
