# The GGUF files of the 3.7B model say 4B.
# The delimiters are those of `high`, the default and recommended effort. Each lower effort has its
# own, so there only the server can tell the reasoning from the answer.
family: [k2-horizon-3.7b, k2-horizon-4b, k2-horizon-7b, k2-horizon * 36b]
source: "ifm-ai/k2-horizon-local-deploy-skill, the 36B card and the chat template (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95}
tool_calls: other
reasoning:
  delimiters: ["<ifm|think>", "</ifm|think>"]
  when: always
  prefilled: true
  efforts: [low, medium, high]
template: {tool_arguments: object}
