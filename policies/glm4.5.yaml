family: glm4.5
unless: glm4.5v
source: "zai-org/GLM-4.5 README, which gives no sampling values (publisher's text, grade A)"
tool_calls: glm
reasoning: {format: think, when: by_default}
template: {bos: false}
