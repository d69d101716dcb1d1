family: hunyuan-a13b
source: "vLLM's parser; no sampling values (second-hand, grade B)"
reasoning: {format: hunyuan, when: by_default}
