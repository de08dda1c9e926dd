"""The views, each in the module of its name. One is imported when it is first shown."""

VIEWS = {
    "overview": "The machine, time by kind and family, and the top findings",
    "hotspots": "Time by any fields, with the detail of each row",
    "dispatch": "Why each implementation was chosen",
    "timeline": "What ran when; select a range to narrow the other views",
    "cache": "Hits, misses and evictions of the primitive cache",
    "findings": "What is wrong and what to do, costliest first",
    "modules": "Wall time beside oneDNN time, by module or scope",
    "diff": "This run beside another",
    "lines": "Every line of the log",
}
