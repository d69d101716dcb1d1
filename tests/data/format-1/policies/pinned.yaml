match: "*"
reproducible: pinned
