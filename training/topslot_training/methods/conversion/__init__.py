"""The ways to learn what follows a click, when it is seen only after one."""
