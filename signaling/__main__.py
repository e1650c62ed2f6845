from signaling.main import main

main(prog_name="peerd-signaling")
