# Whether it thinks by default is not known, so the reply decides.
family: deepseek-v4
source: "DeepSeek-V4 model card (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 1.0}
tool_calls: dsml
template: {bos: true}
