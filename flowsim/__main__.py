from flowsim.cli.app import main

main()
