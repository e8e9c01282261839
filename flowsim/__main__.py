from flowsim.cli.app import app

app(prog_name="flowsim")
