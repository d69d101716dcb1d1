# The publisher gives this size one preset, for thinking. It loops at llama.cpp's own min_p.
family: minicpm5 * 2b
source: "OpenBMB/MiniCPM deployment guides, and the chat template (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95, min_p: 0}
tool_calls: minicpm5
reasoning: {format: think, when: by_default, prefilled: true}
template: {tool_arguments: object, bos: true}
