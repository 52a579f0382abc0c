"""The classes that programs hold. They check arguments, and leave the work to the packages below."""
