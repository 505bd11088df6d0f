from ehrflow.cli import main

main()
