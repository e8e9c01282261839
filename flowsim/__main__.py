from flowsim.interface.cli.app import main

main()
