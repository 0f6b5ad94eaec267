"""How the body of a compiled variant is called. Dynamo is imported when the first one runs."""
