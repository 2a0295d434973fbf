"""The stages as they run in the examined interpreter.

An *action* is a function of the state that returns a few words on what it did, or raises. A stage
is a series of actions. Each announces its steps, from which the tool finds the cause of a failure
and chooses the templates of a saved script.
"""
