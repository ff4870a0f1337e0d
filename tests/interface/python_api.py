"""What the Python package promises. It is read from the source, so that it need not be built."""

import ast


def signature(function):
    """The parameters with their defaults, and without annotations."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(function.args)})"


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def class_facts(name, definition):
    yield name, "class"
    is_tuple = "NamedTuple" in map(ast.unparse, definition.bases)
    fields = [node.target.id for node in definition.body if isinstance(node, ast.AnnAssign)]
    for index, field in enumerate(fields):
        yield f"{name}.{field}", f"item {index}" if is_tuple else "attribute"
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield f"{name}.{node.attr}", "attribute"
    for node in definition.body:
        if isinstance(node, ast.FunctionDef) and node.name != "__del__":
            is_property = "property" in map(ast.unparse, node.decorator_list)
            yield f"{name}.{node.name}", "attribute" if is_property else signature(node)


def definition_facts(name, module, original):
    found = [node for node in ast.parse(module.read_text()).body if getattr(node, "name", None) == original]
    if not found:
        yield name, "value"
    elif isinstance(found[-1], ast.ClassDef):
        yield from class_facts(name, found[-1])
    else:
        yield name, signature(found[-1])


def read(package):
    body = ast.parse((package / "__init__.py").read_text()).body
    (exported,) = (node.value for node in body if ast.unparse(node).startswith("__all__ ="))
    origins = {
        alias.asname or alias.name: (next(package.glob(f"{node.module}.py*")), alias.name)
        for node in body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    return {
        f"python {key}": value
        for name in ast.literal_eval(exported)
        for key, value in definition_facts(name, *origins[name])
        if is_public(key.rpartition(".")[2])
    }


def parameters(text):
    """The names that can be passed by position, and the default of each name: None if it must be given."""
    arguments = ast.parse(f"def f{text}: pass").body[0].args
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    names = positional + [argument.arg for argument in arguments.kwonlyargs]
    values = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    defaults = {name: value and ast.unparse(value) for name, value in zip(names, values, strict=True)}
    rest = {stars: "empty" for stars, given in (("*", arguments.vararg), ("**", arguments.kwarg)) if given}
    return positional, len(arguments.posonlyargs), defaults | rest


def may_become(old, new):
    """Whether every call of the old signature means the same under the new one."""
    if not (old.startswith("(") and new.startswith("(")):
        return False
    (old_order, old_unnamed, old_defaults), (order, unnamed, defaults) = parameters(old), parameters(new)
    return (
        order[: len(old_order)] == old_order
        and unnamed <= old_unnamed
        and all(name in defaults and value in (None, defaults[name]) for name, value in old_defaults.items())
        and all(name in old_defaults or value is not None for name, value in defaults.items())
    )
