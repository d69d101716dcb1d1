family: [spark-x2.5, spark2.5]
source: "XHToken/Spark-X2.5 README, and the chat template (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95, top_k: -1}
tool_calls: glm
reasoning: {format: think, when: by_default, prefilled: true}
template:
  roles: [system, user, assistant, tool]
  tool_arguments: object
variants:
  no-thinking: {reasoning: {default: false}}
