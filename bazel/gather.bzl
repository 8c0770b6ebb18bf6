"""Copies files into one folder, named after the target."""

def _gather(context):
    folder = context.actions.declare_directory(context.label.name)
    context.actions.run_shell(
        inputs = context.files.srcs,
        outputs = [folder],
        command = 'cp "$@"',
        arguments = [file.path for file in context.files.srcs] + [folder.path],
        execution_requirements = {"no-cache": "1"},
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([folder]))]

gather = rule(implementation = _gather, attrs = {"srcs": attr.label_list(allow_files = True)})
