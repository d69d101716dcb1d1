family: hunyuan-a13b
source: "Hunyuan-A13B README; no sampling values (publisher's text, grade A)"
tool_calls: hunyuan
reasoning: {format: hunyuan, when: by_default, slash: anywhere}
