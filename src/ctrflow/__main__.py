from ctrflow.cli.main import main

main()
