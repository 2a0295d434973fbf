from tvmdoctor.cli import main

main()
