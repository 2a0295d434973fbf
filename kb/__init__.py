"""Knowledge: rules, the result model and tables of facts about TVM."""
